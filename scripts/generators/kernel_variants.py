"""Writes a source file for each variant of each CPU kernel, since a Swift build cannot make them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import ROOT

FOLDER = "csrc/cpu/variants"
EVERY_FAMILY = ["baseline", "avx2", "avx512"]


def unit(source: str, variant: str) -> str:
    text = f"""#define MG_ISA {variant}
#define MG_VARIANT_{variant}
#include "cpu/kernels/variant.h"
MG_BEGIN_VARIANT
#include "{source}"
MG_END_VARIANT
"""
    if variant != "baseline":
        architecture = "__x86_64__" if variant.startswith(("avx", "amx")) else "__aarch64__"
        text = f"#if defined({architecture}) && !defined(MG_BASELINE_ONLY)\n{text}#endif\n"
    return f"// Written by scripts/generate. Do not edit.\n{text}"


def units() -> Iterator[tuple[str, str]]:
    """A family has one variant for each width of vector, and those that its header lists."""
    for path in sorted((ROOT / "csrc/cpu/kernels").rglob("*.cpp")):
        header = path.with_suffix(".h")
        listed = (
            re.search(r"MG_DECLARE_KERNELS\([^,)]+,[^,)]+,([^)]+)\)", header.read_text())
            if header.exists()
            else None
        )
        for variant in dict.fromkeys(EVERY_FAMILY + re.findall(r"\w+", listed[1] if listed else "")):
            yield (
                f"{FOLDER}/{path.stem}.{variant}.cxx",
                unit(path.relative_to(ROOT / "csrc").as_posix(), variant),
            )
