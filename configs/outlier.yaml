# Run it again with `--actual actual_with_outlier`: one row doubles the MAE and makes the MSE seven times as large.
name: outlier
predictions: ../data/examples/outlier.csv
output: ../results
columns: {actual: actual, predictions: [prediction]}
