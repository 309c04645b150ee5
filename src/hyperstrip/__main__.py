from hyperstrip.cli import main

raise SystemExit(main())
