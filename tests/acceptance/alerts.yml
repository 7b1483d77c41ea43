# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [../../deploy/monitoring/rules.yml]
evaluation_interval: 30s

tests:
  - name: idle, with no workers at all
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 0x120}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 0x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 500x120}
      - {series: 'pixmill_index_backlog', values: 0x120}
      - {series: 'pixmill_processes_ready{stage="index"}', values: 0x120}
      - {series: 'pixmill_index_updates_total', values: 500x120}
      - {series: 'pixmill_events_total', values: 500x120}
      - {series: 'pixmill_listings_without_events', values: 1x120}
      - {series: 'pixmill_redis_memory_used_bytes', values: 10x120}
      - {series: 'pixmill_redis_memory_limit_bytes', values: 100x120}
    promql_expr_test:
      - expr: &firing count by (alertname, stage) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: []

  - name: paused, with a backlog and no workers
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 1x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 0x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 500x120}
      - {series: 'pixmill_events_total', values: 500+1x120}
      - {series: 'pixmill_listings_without_events', values: 0x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: busy and healthy
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 2x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0+200x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="failed"}', values: 0+4x120}
      - {series: 'pixmill_index_backlog', values: 50x120}
      - {series: 'pixmill_processes_ready{stage="index"}', values: 1x120}
      - {series: 'pixmill_index_updates_total', values: 0+200x120}
      - {series: 'pixmill_events_total', values: 0+200x120}
      - {series: 'pixmill_listings_without_events', values: 0x120}
      - {series: 'pixmill_redis_memory_used_bytes', values: 80x120}
      - {series: 'pixmill_redis_memory_limit_bytes', values: 100x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: a stage stalls, and recovers
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 2x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0+200x10 2000x40 2200+200x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
        exp_samples: []
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="PixmillBacklogStalled", stage="analyze"}', value: 1}]
      - expr: *firing
        eval_time: 28m
        exp_samples: []

  - name: the index stalls
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_index_backlog', values: 50x120}
      - {series: 'pixmill_processes_ready{stage="index"}', values: 1x120}
      - {series: 'pixmill_index_updates_total', values: 7x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="PixmillBacklogStalled", stage="index"}', value: 1}]

  - name: captions on workers of their own stall during a backfill
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_captions_yield', values: 0x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 2x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0+200x120}
      - {series: 'pixmill_backlog_images{stage="caption"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="caption"}', values: 1x120}
      - {series: 'pixmill_images_total{stage="caption", outcome="done"}', values: 4x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="PixmillBacklogStalled", stage="caption"}', value: 1}]

  - name: captions stall under a trickle of uploads
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_captions_yield', values: 1x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 0x5 1 0x5 1 0x5 1 0x20}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 2x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0+1x120}
      - {series: 'pixmill_backlog_images{stage="caption"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="caption"}', values: 1x120}
      - {series: 'pixmill_images_total{stage="caption", outcome="done"}', values: 4x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="PixmillBacklogStalled", stage="caption"}', value: 1}]

  - name: captions wait for tags, and stall only once those are done
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_captions_yield', values: 1x120}
      - {series: 'pixmill_backlog_images{stage="analyze"}', values: 900x60 0x60}
      - {series: 'pixmill_processes_ready{stage="analyze"}', values: 2x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0+200x60 12000x60}
      - {series: 'pixmill_backlog_images{stage="caption"}', values: 900x120}
      - {series: 'pixmill_processes_ready{stage="caption"}', values: 1x120}
      - {series: 'pixmill_images_total{stage="caption", outcome="done"}', values: 4x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 43m
        exp_samples: [{labels: '{alertname="PixmillBacklogStalled", stage="caption"}', value: 1}]

  - name: a queue loses its workers, and gets one back
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_backlog_images{stage="caption"}', values: 40x120}
      - {series: 'pixmill_processes_ready{stage="caption"}', values: 1x10 0x10 1x100}
      - {series: 'pixmill_images_total{stage="caption", outcome="done"}', values: 0+9x10 90x10 99+9x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="PixmillNoWorker", stage="caption"}', value: 1}]
      - expr: *firing
        eval_time: 12m
        exp_samples: []

  - name: the dispatcher dies
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x10 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="PixmillDispatcherDown"}', value: 1}]

  - name: one of two dispatchers dies
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up{instance="a"}', values: 1x10 stale}
      - {series: 'pixmill_redis_up{instance="b"}', values: 1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: Redis goes down
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x10 0x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="PixmillRedisDown"}', value: 1}]

  - name: a fifth of the images fail
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0+80x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="failed"}', values: 0+20x30 600x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 8m
        exp_samples: [{labels: '{alertname="PixmillHighFailureRate", stage="analyze"}', value: 1}]
      - expr: *firing
        eval_time: 30m
        exp_samples: []

  - name: the only three uploads fail
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="done"}', values: 0x120}
      - {series: 'pixmill_images_total{stage="analyze", outcome="failed"}', values: 0 3x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 8m
        exp_samples: []

  - name: events stop while uploads go on
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_events_total', values: 0+50x10 500x60 501x40}
      - {series: 'pixmill_listings_without_events', values: 0x10 1x9 2x9 3x40 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: []
      - expr: *firing
        eval_time: 13m
        exp_samples: [{labels: '{alertname="PixmillEventsStopped"}', value: 1}]
      - expr: *firing
        eval_time: 35m
        exp_samples: [{labels: '{alertname="PixmillEventsStopped"}', value: 1}]
      - expr: *firing
        eval_time: 38m
        exp_samples: []

  - name: one event is lost, just before an idle period
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_events_total', values: 0+50x10 500x110}
      - {series: 'pixmill_listings_without_events', values: 0x19 1x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 38m
        exp_samples: []
      - expr: *firing
        eval_time: 45m
        exp_samples: []

  - name: storage that has never sent events
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_paused', values: 0x120}
      - {series: 'pixmill_events_total', values: 0x120}
      - {series: 'pixmill_listings_without_events', values: 0+9x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples: []

  - name: images go missing
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_missing_images', values: 0x10 264x110}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: []
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="PixmillImagesMissing"}', value: 1}]

  - name: Redis fills up
    interval: 30s
    input_series:
      - {series: 'pixmill_redis_up', values: 1x120}
      - {series: 'pixmill_redis_memory_used_bytes', values: 80x10 90x110}
      - {series: 'pixmill_redis_memory_limit_bytes', values: 100x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="PixmillRedisNearlyFull"}', value: 1}]

  - name: an alert links to its section of the runbook
    interval: 30s
    external_labels: {docs: "https://wiki.example/pixmill"}
    alert_rule_test:
      - alertname: PixmillDispatcherDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No dispatcher answers, so no work is started.
              runbook_url: https://wiki.example/pixmill/runbook.md#pixmilldispatcherdown
