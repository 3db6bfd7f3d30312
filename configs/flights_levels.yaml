# Delays summed to where they are planned for. gbm_l1 aims at the median, which is best on single flights, and falls
# far short of any total.
name: flights_levels
predictions: ../data/flights.parquet
output: ../results
unit: minutes
columns:
  actual: actual
  predictions: [route_mean, gbm_l2, gbm_l1]
  id: flight_id
  time: sched_dep
estimates: {gbm_l1: median}
metrics: [mae, wape, relative_bias]
decide_by: mae
levels:
  airport_day: [origin, {column: sched_dep, by: day}]
  carrier_week: [carrier, {column: sched_dep, by: week}]
  route: [origin, dest]
decide_at: airport_day
gates:
  - {model: gbm_l2, metric: mae, level: airport_day, per: origin, against: baseline, max_worse: 0.1}
