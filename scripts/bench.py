#!/usr/bin/env python3
"""Times the workloads resident, under each policy and under accelerate's offload."""

import sys

from benchmark.command import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
