from registry._tools.cli import main

main()
