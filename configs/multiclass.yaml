# One of ten classes for each row. Predictions are [N, 10], or predicted labels.
task: multiclass
num_classes: 10
average: macro # every class counts the same

metrics:
  - accuracy
  - {metric: accuracy, top_k: 3, name: top3}
  - precision
  - recall
  - f1
  - auroc
