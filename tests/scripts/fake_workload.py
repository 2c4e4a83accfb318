"""Stands in for a workload and for the library under it: prints results and writes the log.

FAKE_FAULTS is a comma-separated list of MODE:FAULT, where FAULT is digest, hang, crash, unpaged,
slow, context or import. The mode is `baseline` under a library of that name. Each process adds what
it does to the file FAKE_HISTORY.
"""

import json
import os
import sys
import time

import harness

GIB = 2**30
ALLOCATED = {"small": 12 * GIB, "large": 8 * GIB}  # the second phase adds to the first
STEP_S = {"resident": 0.5, "fits": 0.51, "learned": 1.5, "lru": 3, "first-fit": 6, "offload": 9}
STEP_S |= {"compress": 600, "disk": 600}  # long enough to hold the fetch below

log = os.environ.get("SPILLWAY_LOG")
if not log:
    mode = "offload" if "--offload" in sys.argv else "resident"
else:
    mode = "fits" if os.environ["SPILLWAY_VRAM"] == "auto" else os.environ["SPILLWAY_POLICY"]
    if os.environ["SPILLWAY_COMPRESS"] == "on":
        mode = "compress"
    if "SPILLWAY_DISK" in os.environ:
        mode = "disk"
name = "baseline" if "baseline" in os.environ.get("LD_PRELOAD", "") else mode
faults = [f.split(":")[1] for f in os.environ["FAKE_FAULTS"].split(",") if f.startswith(f"{name}:")]


def note(what):
    with open(os.environ["FAKE_HISTORY"], "a") as history:
        print(what, name, file=history)


note("import")
if "import" in faults:
    sys.exit("ImportError: broken")
harness.holds_context = lambda: "context" in faults
harness.await_gpu()
note("begin")

# The clock is made up so that no test depends on timing: the first phase allocated an hour ago,
# and any later one allocates an hour from now.
events = [{"t": 0, "event": "start", "part": 0, "unix_time": time.time() - 3600}]
phases = [word for word in sys.argv[1:] if word in ALLOCATED]
for index, phase in enumerate(phases):
    if index > 0 and "hang" in faults:
        time.sleep(3600)
    if index > 0 and "crash" in faults:
        sys.exit("CUDA error: an illegal memory access was encountered")
    events.append({"t": 7200 * index, "event": "alloc", "bytes": ALLOCATED[phase]})
    result = {
        "workload": f"fake-{phase}",
        "step_s": STEP_S[mode] * (1.2 if "slow" in faults else 1),
        "steps_s": [STEP_S[mode]],
        "later_half": {"from": time.time() - 200, "to": time.time(), "steps": 2},
        "arguments": sys.argv[1:],
        "digest": "bad" if "digest" in faults else phase,
        "overlap": os.environ.get("SPILLWAY_OVERLAP"),
        "allocator": os.environ.get("PYTORCH_CUDA_ALLOC_CONF"),
    }
    print("a line that is no result")
    print(json.dumps(result), flush=True)

if log:
    fetch = {"event": "fetch", "bytes": 1000, "copied_bytes": 700, "disk_bytes": 1080}
    events += [fetch | {"t": 3500}, fetch | {"t": 1, "copied_bytes": 1000}]
    if mode == "learned":
        events += [{"t": 3500, "event": "prefetch", "copied_bytes": 6e9}]
        events += [{"t": t, "event": "evict", "copied_bytes": 1e9} for t in (1, 3500)]
    summary = {
        "t": 7200,
        "event": "summary",
        "peak_allocated_bytes": sum(ALLOCATED[phase] for phase in phases),
        "peak_host_bytes": 0 if mode == "fits" or "unpaged" in faults else GIB,
    }
    with open(log, "w") as file:
        file.writelines(json.dumps(event) + "\n" for event in [*events, summary])
note("end")
