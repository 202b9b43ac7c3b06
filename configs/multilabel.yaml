# Any number of labels for each row. Predictions and target are both [N, 3].
task: multilabel
classes: [sports, politics, science]
threshold: [0.5, 0.4, 0.3] # one probability for each label, or a single one for all
ignore_index: -1 # a target cell of -1 is unknown, and does not count

metrics:
  - precision
  - recall
  - f1
  - {metric: f1, average: micro, name: micro_f1}
  - average_precision
