# For train_and_evaluate.py: the candidate is promoted unless it is more than 2% worse than today's model.
name: training
unit: minutes
columns:
  actual: actual
  predictions: [route_mean, candidate]
  id: flight_id
  time: sched_dep
slices: [carrier]
gates:
  - {model: candidate, metric: rmse, against: baseline, max_worse: 0.02, sure: true}
