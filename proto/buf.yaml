version: v2
lint:
  use:
    - STANDARD
    - COMMENT_RPC
    - COMMENT_SERVICE
breaking:
  use:
    - FILE
