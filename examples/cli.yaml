seed_everything: 0
trainer:
  devices: 1
  max_epochs: 3
  default_root_dir: runs
  callbacks:
    - class_path: lightning_evalkit.EvalCallback
      init_args:
        classes: [malignant, benign]
        pos_label: malignant
        log_per_class: true
    - class_path: ModelCheckpoint
      init_args: {monitor: val/f1, mode: max}
