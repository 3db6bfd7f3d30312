# Hourly bike rentals in the long layout. seasonal_naive has no prediction for 21 hours.
name: bikes
predictions: ../data/bikes.parquet
output: ../results
unit: rentals
columns:
  actual: actual
  predictions: prediction
  model: model
  id: id
  time: timestamp
slices: [weather, workingday, temp, {column: timestamp, by: hour_of_day}]
baseline: seasonal_naive
missing_predictions: drop
gates:
  - {model: poisson_gbm, metric: mae, against: baseline, max_worse: 0, sure: true}
