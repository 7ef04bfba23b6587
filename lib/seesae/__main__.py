from seesae.press.cli import main

raise SystemExit(main())
