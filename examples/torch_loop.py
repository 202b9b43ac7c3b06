"""A plain torch loop. It gives the same numbers on any number of processes.

python examples/torch_loop.py
torchrun --nproc-per-node 3 examples/torch_loop.py
"""

import torch
import torch.distributed as dist
from breast_cancer import Classifier, splits
from torch.utils.data import DataLoader

import lightning_evalkit as ek

if dist.is_torchelastic_launched():
    dist.init_process_group("gloo")

# Every rank trains the same small model, so that only the evaluation is shared out.
torch.manual_seed(0)
torch.set_num_threads(1)
model, (train, _, test) = Classifier(), splits()
optimizer = model.configure_optimizers()
for batch in list(DataLoader(train, 32)) * 3:
    optimizer.zero_grad()
    model.training_step(batch).backward()
    optimizer.step()

evaluator = ek.Evaluator(classes=["malignant", "benign"], pos_label="malignant", input_type="logits")
with torch.inference_mode():
    for batch in DataLoader(test, 32, sampler=ek.EvalSampler(test)):
        evaluator.update(model(batch["x"]), batch["target"])

result = evaluator.result()  # every rank calls this
if not dist.is_initialized() or dist.get_rank() == 0:
    print(result)
if dist.is_initialized():
    dist.destroy_process_group()
