"""Words: the tokenizer, a policy's vocabulary and the rewards' word ids."""
