# For `promtool test rules`. Each series has a sample a minute.
rule_files:
  - ../../scripts/deploy/alerts.yml
tests:
  - name: a process near its limit
    interval: 1m
    input_series:
      - { series: 'spillway_process_allocated_bytes{pid="1",program="a"}', values: "85x10 86x10 91x10" }
      - { series: 'spillway_process_limit_bytes{pid="1",program="a"}', values: "100x32" }
    alert_rule_test:
      - { eval_time: 10m, alertname: SpillwayProcessMemoryHigh }
      - { eval_time: 20m, alertname: SpillwayProcessMemoryCritical }
      - eval_time: 20m
        alertname: SpillwayProcessMemoryHigh
        exp_alerts:
          - exp_labels: { severity: warning, pid: "1", program: a }
            exp_annotations: { summary: a (1) holds 86% of what it may allocate }
      - eval_time: 30m
        alertname: SpillwayProcessMemoryCritical
        exp_alerts:
          - exp_labels: { severity: critical, pid: "1", program: a }
            exp_annotations: { summary: a (1) holds 91% of what it may allocate }

  - name: a full card, unless it is full because a process spills
    interval: 1m
    input_series:
      - { series: 'spillway_gpu_memory_used_bytes{gpu="A"}', values: "85x10 86x10 91x10" }
      - { series: 'spillway_gpu_memory_bytes{gpu="A"}', values: "100x32" }
      - { series: 'spillway_process_host_bytes{gpu="A",pid="1"}', values: "0x32" }
      - { series: 'spillway_gpu_memory_used_bytes{gpu="B"}', values: "99x32" }
      - { series: 'spillway_gpu_memory_bytes{gpu="B"}', values: "100x32" }
      - { series: 'spillway_process_host_bytes{gpu="B",pid="2"}', values: "5x32" }
    alert_rule_test:
      - { eval_time: 10m, alertname: SpillwayGpuMemoryHigh }
      - { eval_time: 20m, alertname: SpillwayGpuMemoryCritical }
      - eval_time: 20m
        alertname: SpillwayGpuMemoryHigh
        exp_alerts:
          - exp_labels: { severity: warning, gpu: A }
            exp_annotations: { summary: A is 86% full }
      - eval_time: 30m
        alertname: SpillwayGpuMemoryCritical
        exp_alerts:
          - exp_labels: { severity: critical, gpu: A }
            exp_annotations: { summary: A is 91% full }

  - name: thrashing takes both an idle GPU and traffic
    interval: 1m
    input_series:
      - { series: 'spillway_process_idle_seconds_total{pid="1",program="a"}', values: "0+50x10" }
      - { series: 'spillway_process_copied_in_bytes_total{pid="1",program="a"}', values: "0+900x10" }
      - { series: 'spillway_process_budget_bytes{pid="1",program="a"}', values: "100x10" }
      - { series: 'spillway_process_idle_seconds_total{pid="2"}', values: "0+5x10" }
      - { series: 'spillway_process_copied_in_bytes_total{pid="2"}', values: "0+900x10" }
      - { series: 'spillway_process_budget_bytes{pid="2"}', values: "100x10" }
      - { series: 'spillway_process_idle_seconds_total{pid="3"}', values: "0+50x10" }
      - { series: 'spillway_process_copied_in_bytes_total{pid="3"}', values: "0+10x10" }
      - { series: 'spillway_process_budget_bytes{pid="3"}', values: "100x10" }
    alert_rule_test:
      - { eval_time: 3m, alertname: SpillwayThrashing }
      - eval_time: 10m
        alertname: SpillwayThrashing
        exp_alerts:
          - exp_labels: { severity: warning, pid: "1", program: a }
            exp_annotations:
              summary: a (1) is thrashing; spillway report says how much memory would end it

  - name: running out soon, but not while a model loads
    interval: 1m
    input_series:
      - { series: 'spillway_process_time_to_limit_seconds{pid="1",program="a"}', values: "2100-60x10" }
      - { series: 'spillway_process_time_to_limit_seconds{pid="2"}', values: "_ _ _ 90 30 stale" }
    alert_rule_test:
      - { eval_time: 5m, alertname: SpillwayRunningOutSoon }
      - eval_time: 10m
        alertname: SpillwayRunningOutSoon
        exp_alerts:
          - exp_labels: { severity: critical, pid: "1", program: a }
            exp_annotations: { summary: a (1) will reach its memory limit in 25m 0s }
