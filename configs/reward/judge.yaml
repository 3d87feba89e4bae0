# A model behind an OpenAI-compatible address scores each caption. It needs no references.
judge:
  fn: rlcap.rewards.judge.Judge
  weight: 1.0
  url: ???                  # such as http://127.0.0.1:8000/v1
  model: ???                # the name that the server knows it by
  rubric: ???               # the text, or a .txt or .md file
  key_variable: null        # the name of the environment variable that holds the key
  lowest: 1
  highest: 10
  send_image: true
  send_references: false
  image_size: 512           # pixels on the longer side, at most
  concurrency: 8
  timeout: 60               # seconds a request
  retries: 4                # after a rate limit, time-out or server error
  ask_again: 2              # after a verdict that is unreadable or out of range
  temperature: 0            # null leaves it, or max_tokens, to the server
  max_tokens: 512
