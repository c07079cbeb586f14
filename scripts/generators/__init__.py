"""The parts of scripts/generate. They read the sources as text, so they need no build."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
