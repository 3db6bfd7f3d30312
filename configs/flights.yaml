# Arrival delays of New York departures. MAE, RMSE and cost each pick another model.
name: flights
predictions: ../data/flights.parquet
output: ../results
unit: minutes
columns:
  actual: actual
  predictions: [route_mean, gbm_l2, gbm_l1]
  id: flight_id
  time: sched_dep
slices:
  - carrier
  - origin
  - [carrier, origin]
  - {column: distance, bins: [500, 1000, 2000]}
  - {column: sched_dep, by: month}
discover: [origin, hour]
estimates: {gbm_l1: median}
cost:
  over: 1
  under: 5
  rationale: A missed connection costs five times an idle minute.
  scenarios:
    even: {under: 1}
    slack: {under: 2, tolerance: 15}
large_errors: {top: 100, threshold: 180}
gates:
  - {model: gbm_l2, metric: mae, max: 25}
  - {model: gbm_l2, metric: rmse, against: baseline, max_worse: 0.1, per: origin}
schedule: {cron: "0 6 * * *", timezone: UTC}
