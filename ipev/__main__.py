from ipev.cli import main

main()
