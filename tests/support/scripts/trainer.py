"""Hugging Face's Trainer, with gradient accumulation and an evaluation now and then."""

import tempfile

import tiny_bert
import transformers

tokenizer = tiny_bert.tokenizer()
rows = [{**tokenizer(text), "labels": len(text) % 2} for text in tiny_bert.SENTENCES]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        max_steps=50,
        eval_strategy="steps",
        eval_steps=20,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        tiny_bert.model(), arguments, train_dataset=rows, eval_dataset=rows[:16], processing_class=tokenizer
    )
    print(f"loss {trainer.train().training_loss:.6f}")
