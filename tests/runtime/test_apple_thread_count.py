"""The default thread count on Apple's chips, with a made-up `sysctlbyname`."""

import os
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "csrc"
SYSCTL = """
#include <cstdlib>
#include <cstring>
inline int sysctlbyname(const char* name, void* value, size_t* size, void*, size_t) {
  const char* text = std::getenv(name);
  if (!text) return -1;
  if (std::strstr(name, ".name")) std::strncpy(static_cast<char*>(value), text, *size);
  else *static_cast<int*>(value) = std::atoi(text);
  return 0;
}
"""
MAIN = """
#include <cstdio>
#include <thread>
#include "runtime/devices.h"
#ifndef __APPLE__
#define __APPLE__
#endif
#include "runtime/thread_count.cpp"
#include "base/error.cpp"
int main() { std::printf("%d", mg::default_thread_count()); }
"""


@pytest.mark.slow
def test_every_core_counts_but_the_efficiency_cores(tmp_path):
    (tmp_path / "sys").mkdir()
    (tmp_path / "sys/sysctl.h").write_text(SYSCTL)
    program = tmp_path / "count"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", f"-I{tmp_path}", f"-I{SOURCES}", "-xc++", "-"]
    subprocess.run([*command, "-o", program], input=MAIN, text=True, check=True)
    for levels, expected in [
        ([("Performance", 8), ("Efficiency", 2)], 8),
        ([("Super", 4), ("Efficiency", 6)], 4),
        ([("Super", 6), ("Performance", 12)], 18),
        ([(None, 4), (None, 4)], 4),
        ([], os.cpu_count()),
    ]:
        values = {f"hw.perflevel{i}.physicalcpu": str(count) for i, (_, count) in enumerate(levels)}
        values |= {f"hw.perflevel{i}.name": name for i, (name, _) in enumerate(levels) if name}
        assert int(subprocess.check_output([program], env=values)) == expected, levels
