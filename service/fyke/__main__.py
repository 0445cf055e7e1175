from fyke.cli.main import main

main()
