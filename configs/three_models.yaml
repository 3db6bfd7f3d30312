# A and C tie on MAE and on RMSE, and B has the lowest RMSE. Only the cost tells A from C.
name: three_models
predictions: ../data/examples/three_models.csv
output: ../results
columns: {actual: actual, predictions: [A, B, C]}
cost:
  over: 1
  under: 5
  scenarios:
    milder: {under: 2}
    capped: {under: 2, capacity: 15}
