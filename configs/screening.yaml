# A screening test: find 95% of the malignant tumours, with as few false alarms as that allows.
classes: [malignant, benign]
pos_label: malignant

# Fitted on validation, stored in the checkpoint, and applied to test.
threshold: {recall: 0.95}

metrics: [precision, recall, specificity, f1, auroc, ece]
keep_mistakes: 5
