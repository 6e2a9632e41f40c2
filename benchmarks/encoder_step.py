"""Training an encoder on the Amazon reviews: dgsweep against transformers.Trainer.

Both get the same model, batches, dropout and precision. The Trainer has its fused optimiser and
dynamic padding on, and its gradient clipping, which dgsweep does not do by default, off.
Needs `pip install accelerate`.
"""

import argparse
import tempfile
from dataclasses import replace

import numpy as np
import torch
import transformers

from benchmarks.common import Stopwatch, alternate, first_jobs, seconds_per_step
from dgsweep_trainers.architectures.encoder.pretrained import load_model
from dgsweep_trainers.devices.runtime import default_device, tune_process
from dgsweep_trainers.generalization.erm import ERM

MODELS = {"sentence-transformers/all-MiniLM-L6-v2": 8, "google-bert/bert-base-uncased": 3}
# A GPU's steps are short, and its libraries meet new shapes for longer.
WARM_UP, GPU_STEPS = 20 if torch.cuda.is_available() else 1, 50


def erm_job(model, batch_size):
    overrides = [
        f"architectures.0.model={model}",
        "methods=[erm]",
        f"train.batch_size={batch_size}",
    ]
    return first_jobs("causal", overrides, default_device())[0]


def dgsweep_step(model, batch_size, steps, threads):
    tune_process(threads)
    return seconds_per_step(erm_job(model, batch_size), Stopwatch(steps, WARM_UP))


def trainer_step(model, batch_size, steps, threads):
    torch.set_num_threads(threads)
    job, watch = erm_job(model, batch_size), Stopwatch(steps, WARM_UP)
    batches = ERM(job).batches(job.members[0].seed, epoch=0)
    rows = [
        {
            "input_ids": job.train.texts[row : row + 1].packed().tolist(),
            "label": job.train.labels[row],
        }
        for row in np.concatenate(batches)
    ]

    class Tick(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            watch()

    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            per_device_train_batch_size=len(batches[0]),
            train_sampling_strategy="sequential",
            max_steps=WARM_UP + steps,
            learning_rate=job.settings.lr,
            optim="adamw_torch_fused",
            max_grad_norm=0,
            bf16=job.runtime.compute_dtype == torch.bfloat16,
            use_cpu=job.runtime.device.type == "cpu",
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            report_to="none",
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        trainer = transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype="float32"),
            arguments,
            transformers.DataCollatorWithPadding(tokenizer),
            rows,
            callbacks=[Tick()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return watch.seconds_per_step


def tuned_trainer_step(model, batch_size, steps, threads):
    """The Trainer with dgsweep's allocator settings, to show how much of the gain is theirs."""
    tune_process(threads)
    return trainer_step(model, batch_size, steps, threads)


def largest_difference(model, batch_size):
    """Between dgsweep's features and the stock model's on one batch, in float32."""
    job = erm_job(model, batch_size)
    runtime = job.runtime.choose(job.runtime.device, "float32")
    learner = ERM(replace(job, runtime=runtime)).eval()
    texts = job.train.texts[learner.batches(0, 0)[0][:8]]
    tokens = torch.tensor(texts.padded()).long()
    mask = torch.arange(tokens.shape[1]) < torch.tensor(texts.lengths)[:, None]
    with torch.no_grad():
        stock = load_model(job.architecture).eval()(tokens, attention_mask=mask)[0][:, 0]
        return (learner.features(texts[None])[0].cpu() - stock).abs().max().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--batch-size", type=int, default=16, help="per source; there are three")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    contenders = {"Trainer": trainer_step, "Trainer, tuned allocator": tuned_trainer_step}
    print("| Model | Steps | dgsweep (s) |", *(f"{name} (s) |" for name in contenders), "Error |")
    print("| --- |" + " ---: |" * 5)
    for model in options.models:
        steps = GPU_STEPS if torch.cuda.is_available() else MODELS.get(model, 20)
        arguments = (model, options.batch_size, steps, options.threads)
        *slow, fast = alternate(contenders | {"": dgsweep_step}, arguments, options.rounds).values()
        others = (f"{seconds:.2f} ({seconds / fast:.1f}×) |" for seconds in slow)
        error = largest_difference(model, options.batch_size)
        print(f"| {model} | {steps} | {fast:.2f} |", *others, f"{error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
