# Every replica reports, so each rule joins them by namespace. Only the owner says how the set
# stands, and what fails. `kubectl hsm doctor` and the HSMCluster say the same, with names.
groups:
  - name: hsm-secrets
    rules:
      - alert: HSMQuorumAtRisk
        # A whole set of one or two has no device to spare either, but that is its owner's choice.
        expr: |
          max by (namespace) (
            (hsm_set_members_present < hsm_set_members)
            and ignoring (state) hsm_set_state{state="AtRisk"} == 1
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Losing one more HSM will stop writes
          description: Members are missing, and {{ $value }} answer. `kubectl hsm doctor` names them.

      - alert: HSMQuorumLost
        expr: |
          max by (namespace) (hsm_set_members_present and ignoring (state) hsm_set_state{state="Unavailable"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Too few HSMs answer to write
          description: Only {{ $value }} members answer. Synced Secrets stay as they are. Run `kubectl hsm doctor`.

      - alert: HSMDeviceNearlyFull
        expr: |
          min by (namespace, device) (hsm_device_objects_free / hsm_device_objects_capacity) < 0.15
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The HSM {{ $labels.device }} is nearly full
          description: It has {{ $value | humanizePercentage }} of its room left. Delete or shrink secrets.

      - alert: HSMDeviceWorn
        expr: |
          max by (namespace, device) (hsm_device_flash_writes / hsm_device_flash_writes_rated) >= 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The HSM {{ $labels.device }} is wearing out
          description: It has had {{ $value | humanizePercentage }} of the writes that its flash is rated for. Add a new stick, and remove this one.

      - alert: HSMDeviceNotRenewed
        expr: |
          max by (namespace, device) (hsm_device_renewal_needed) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The HSM {{ $labels.device }} awaits its renewal
          description: Its flash may soon take no more writes. `kubectl hsm doctor` says what holds it up.

      - alert: HSMPinRefused
        expr: |
          max by (namespace, device) (hsm_device_pin_refused) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The HSM {{ $labels.device }} refused its PIN
          description: That PIN is not tried again. Correct the Secret that the HSMDevice names.

      - alert: HSMCertificateNearExpiry
        # By default a leaf is renewed with a third of its life left.
        expr: |
          min by (namespace, certificate) (
            (hsm_certificate_expiry_timestamp_seconds - time())
            / (hsm_certificate_expiry_timestamp_seconds - hsm_certificate_start_timestamp_seconds)
          ) < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.certificate }} certificate was not renewed
          description: Under a tenth of its life is left. See the HSMCluster's condition CertificatesReady.

      - alert: HSMSyncFailing
        expr: |
          max by (namespace) (hsm_sync_resources{status="Error"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: HSMSecrets fail to sync
          description: The status of {{ $value }} is Error. `kubectl get hsmsecrets -A` shows which.

      - alert: HSMResourceFailing
        expr: |
          max by (namespace, kind) (hsm_resources_failing) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A resource of the kind {{ $labels.kind }} is not ready
          description: "{{ $value }} of them need attention. `kubectl hsm doctor` names each, with its cause."

      - alert: HSMBackupOverdue
        # Before the first backup, the age counts from when it was scheduled. The first secrets
        # get a day, as no backup could be made while there were none.
        expr: |
          (
            time() - (
              max by (namespace, cronjob) (hsm_backup_last_success_timestamp_seconds)
              or max by (namespace, cronjob) (hsm_backup_created_timestamp_seconds)
            )
            > max by (namespace, cronjob) (hsm_backup_max_age_seconds)
          )
          unless on (namespace) max_over_time(hsm_set_empty[26h]) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The HSMs' secrets have no recent backup
          description: The CronJob {{ $labels.cronjob }} has made no whole backup for {{ $value | humanizeDuration }}. Run `kubectl hsm doctor`.

      - alert: HSMNoOwner
        expr: |
          max by (namespace) (hsm_owner) == 0 or absent(hsm_owner)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No HSM operator holds the Lease, or none can be scraped
          description: With no owner, nothing is written or synced. See the operator's pods and their logs.
