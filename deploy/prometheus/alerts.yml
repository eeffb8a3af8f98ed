# Sample alerts. The first expects the scrape job to be named peermap.
groups:
  - name: peermap
    rules:
      - alert: PeermapDown
        expr: up{job="peermap"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The daemon on {{ $labels.instance }} does not answer
          description: Open views carry on, but nothing new can be shared.

      - alert: PeermapMemoryPinned
        expr: peermap_pinned_bytes > 1024 ^ 3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.process }}
            {{- if ne $labels.pid "0" }} (PID {{ $labels.pid }}){{ end }}
            {{- with $labels.holder_pod }} in pod {{ $labels.holder_namespace }}/{{ . }}{{ end }}
            retains {{ $value | humanize1024 }}B of {{ or $labels.device_uuid $labels.device }} on
            {{ $labels.instance }}
          description: Its owner has freed the memory or died. `peermap top` shows who holds it.

      - alert: PeermapClientsDisconnected
        expr: peermap_clients{state="disconnected"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Living clients on {{ $labels.instance }} have not reconnected
          description: They may be paused, and retires wait for them. `peermap dump` lists them.

      - alert: PeermapQuotaNearlyUsed
        expr: peermap_quota_usage_ratio > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A user or tenant on {{ $labels.instance }} is near the quota of {{ $labels.resource }}
          description: Look for a leak, or raise the setting max-{{ $labels.resource }}-per-*.

      - alert: PeermapQuotaRefusals
        expr: increase(peermap_quota_refusals_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Calls on {{ $labels.instance }} fail at the quota of {{ $labels.resource }}
          description: Look for a leak, or raise the setting max-{{ $labels.resource }}-per-*.

      - alert: PeermapPersistentMemoryUnstored
        expr: peermap_unstored_descriptors > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Persistent memory on {{ $labels.instance }} would not survive a restart
          description: No keeper process holds it. The daemon's log says why.
