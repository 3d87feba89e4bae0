"""Fine-tune image captioners with reinforcement learning."""
