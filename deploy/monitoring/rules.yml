# For one Pixmill, scraped at least every 30 s. The external label `docs`, if Prometheus has one,
# is the URL of the runbook's folder.
groups:
  - name: pixmill
    rules:
      # By queue: the two stages, and the index.
      - record: stage:pixmill_backlog:max
        expr: |
          max by (stage) (pixmill_backlog_images)
          or label_replace(max(pixmill_index_backlog), "stage", "index", "", "")
      # Whatever the outcome.
      - record: stage:pixmill_progress:rate1m
        expr: |
          sum by (stage) (rate(pixmill_images_total[1m]))
          or label_replace(sum(rate(pixmill_index_updates_total[1m])), "stage", "index", "", "")
      - record: stage:pixmill_done:rate1m
        expr: sum by (stage) (rate(pixmill_images_total{outcome="done"}[1m]))

      # Where they share a CPU, captions wait for as long as images wait for tags.
      - alert: PixmillBacklogStalled
        expr: |
          (stage:pixmill_backlog:max > 0 and stage:pixmill_progress:rate1m == 0)
          unless (
            stage:pixmill_backlog:max{stage="caption"}
            and on () pixmill_captions_yield == 1
            and on () min_over_time(stage:pixmill_backlog:max{stage="analyze"}[1m]) > 0
          )
          unless on () pixmill_paused == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Images wait for {{ $labels.stage }}, and none is finishing.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmillbacklogstalled'

      - alert: PixmillNoWorker
        expr: |
          (stage:pixmill_backlog:max > 0 and max by (stage) (pixmill_processes_ready) == 0)
          unless on () pixmill_paused == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Images wait for {{ $labels.stage }}, and no worker is ready for it.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmillnoworker'

      - alert: PixmillDispatcherDown
        expr: |
          absent(pixmill_redis_up)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No dispatcher answers, so no work is started.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmilldispatcherdown'

      - alert: PixmillHighFailureRate
        expr: |
          (
            sum by (stage) (increase(pixmill_images_total{outcome="failed"}[10m])) >= 10
          ) / sum by (stage) (increase(pixmill_images_total{outcome=~"done|failed"}[10m])) > 0.1
          unless on () pixmill_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over a tenth of the images fail in {{ $labels.stage }}.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmillhighfailurerate'

      - alert: PixmillEventsStopped
        expr: |
          (max(pixmill_listings_without_events) >= 2 and max(pixmill_events_total) > 0)
          unless on () pixmill_paused == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Listings find new images, but bucket events have stopped.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmilleventsstopped'

      - alert: PixmillImagesMissing
        expr: |
          max(pixmill_missing_images) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Images are missing from the bucket, and the deletion of their records is held back.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmillimagesmissing'

      - alert: PixmillRedisNearlyFull
        expr: |
          max(pixmill_redis_memory_used_bytes / pixmill_redis_memory_limit_bytes) > 0.85
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Redis uses over 85% of its memory.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmillredisnearlyfull'

      - alert: PixmillRedisDown
        expr: |
          max(pixmill_redis_up) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The dispatcher cannot reach Redis or write to it, so no work is started.
          runbook_url: '{{ or $externalLabels.docs "docs" }}/runbook.md#pixmillredisdown'
