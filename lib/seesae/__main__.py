from seesae.lab.cli import main

raise SystemExit(main())
