"""Fine-tuning a model, and fitting one from scratch."""
