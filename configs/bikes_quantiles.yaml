# Three quantiles as one model. Its 80% band covers far fewer than 80% of the hours.
name: bikes_quantiles
predictions: ../data/bikes_quantiles.parquet
output: ../results
unit: rentals
columns:
  actual: actual
  quantiles:
    gbm: {0.1: q10, 0.5: q50, 0.9: q90}
  id: id
  time: timestamp
slices: [weather, season]
