# Names for the labels 0 and 1, used in reports, keys and plots.
# For other label values, write a mapping: {-1: clean, 1: fraud}.
classes: [malignant, benign]
pos_label: malignant

metrics:
  - sensitivity
  - specificity
  - f1
  - auroc
  - {metric: fbeta, beta: 2, name: f2} # recall counts twice as much as precision
