# The settings that `batchgate topics` gives each topic, for Strimzi to give the same.
items:
  cleanup.policy: delete
  max.message.bytes: "16777216"
heavy: &long-log
  cleanup.policy: delete
  max.message.bytes: "17825792"
  retention.ms: "7776000000"
dead: *long-log
control: *long-log
outcomes: &log
  cleanup.policy: delete
  max.message.bytes: "17825792"
batches: *log
state:
  cleanup.policy: compact
  segment.ms: "600000"
  min.cleanable.dirty.ratio: "0.1"
  segment.bytes: "17825792"
  max.message.bytes: "17825792"
budget:
  cleanup.policy: compact
  segment.ms: "600000"
  min.cleanable.dirty.ratio: "0.1"
  segment.bytes: "1048576"
  message.timestamp.type: LogAppendTime
ledger:
  cleanup.policy: compact
  segment.ms: "600000"
  min.cleanable.dirty.ratio: "0.3"
