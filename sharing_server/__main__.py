from sharing_server.cli.main import main

main()
