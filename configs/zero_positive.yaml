# Label 0 is the positive class, as in scikit-learn's breast-cancer data, where 0 is malignant.
# Nothing about the model changes: a single score is still that of label 1, as BCE trains it.
task: binary
pos_label: 0
