# For nightly.py and backfill.py, which supply the folder and the days.
name: daily_flights
unit: minutes
columns:
  actual: actual
  predictions: [route_mean, gbm_l2]
  id: flight_id
  time: sched_dep
slices: [carrier, origin]
gates:
  - {model: gbm_l2, metric: mae, against: baseline, max_worse: 0.25}
  # These pass, and say why, until the history has more than the 28 days of its reference.
  - {model: gbm_l2, metric: mae, against: reference}
  - {model: gbm_l2, metric: mae, against: reference, per: carrier}
