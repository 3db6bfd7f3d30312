# For train_and_evaluate.py, which supplies the champion's and the challenger's predictions.
name: training
unit: minutes
columns:
  actual: actual
  predictions: prediction
  id: flight_id
  time: sched_dep
baseline: champion
decide_by: rmse
slices: [carrier]
gates:
  # A gain overall must not be bought with a clear loss for one carrier.
  - {model: challenger, metric: rmse, against: baseline, max_worse: 0.05, per: carrier, clearly: true}
mlflow: {experiment: flight delays}  # at MLFLOW_TRACKING_URI; without the `mlflow` extra, the run only warns
