from importlib import import_module

raise SystemExit(import_module("seesae.press.cli").main())  # the library itself has no commands
