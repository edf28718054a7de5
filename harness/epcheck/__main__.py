from epcheck.cli import main

raise SystemExit(main())
