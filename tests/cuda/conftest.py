import sys

import mpsgraph as mg

collect_ignore = []
if sys.platform != "linux":
    collect_ignore += ["test_generated_kernels.py", "test_pretend_driver.py"]
if "cuda" not in [device.name for device in mg.devices()]:
    collect_ignore.append("test_cuda_device.py")
