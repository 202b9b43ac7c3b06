# Label 1 is the positive class, as most libraries assume.
# Precision, recall, F1 and AUROC are reported; the data or the step says what the predictions are.
task: binary
pos_label: 1
