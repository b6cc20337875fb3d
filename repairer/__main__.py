from repairer.cli.main import main

main()
