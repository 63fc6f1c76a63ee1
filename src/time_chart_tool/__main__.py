from time_chart_tool.cli.main import main

raise SystemExit(main())
