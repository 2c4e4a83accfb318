# Prometheus alert rules for `spillway metrics --listen`. See docs/metrics.md.
groups:
  - name: spillway
    rules:
      - record: spillway:process_memory_use:ratio
        expr: spillway_process_allocated_bytes / spillway_process_limit_bytes

      # A card is meant to be full while a process on it spills.
      - record: spillway:gpu_memory_use:ratio
        expr: >
          spillway_gpu_memory_used_bytes / spillway_gpu_memory_bytes
          unless on (instance, gpu) spillway_process_host_bytes > 0

      - alert: SpillwayProcessMemoryHigh
        expr: spillway:process_memory_use:ratio > 0.85
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.program }} ({{ $labels.pid }}) holds {{ $value | humanizePercentage }} of what it may allocate"

      - alert: SpillwayProcessMemoryCritical
        expr: spillway:process_memory_use:ratio > 0.90
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.program }} ({{ $labels.pid }}) holds {{ $value | humanizePercentage }} of what it may allocate"

      - alert: SpillwayGpuMemoryHigh
        expr: spillway:gpu_memory_use:ratio > 0.85
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.gpu }} is {{ $value | humanizePercentage }} full"

      - alert: SpillwayGpuMemoryCritical
        expr: spillway:gpu_memory_use:ratio > 0.90
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.gpu }} is {{ $value | humanizePercentage }} full"

      # The GPU waits for pages over half of the time, and a whole budget comes back every minute.
      - alert: SpillwayThrashing
        expr: >
          rate(spillway_process_idle_seconds_total[2m]) > 0.5
          and 60 * rate(spillway_process_copied_in_bytes_total[2m]) > spillway_process_budget_bytes
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.program }} ({{ $labels.pid }}) is thrashing; spillway report says how much memory would end it"

      - alert: SpillwayRunningOutSoon
        expr: spillway_process_time_to_limit_seconds < 1800
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.program }} ({{ $labels.pid }}) will reach its memory limit in {{ $value | humanizeDuration }}"
