# Two models with one MAE. RMSE shows that one of them has a large miss.
name: same_mae
predictions: ../data/examples/same_mae.csv
output: ../results
columns: {actual: actual, predictions: [steady, spiky]}
