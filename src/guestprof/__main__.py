from guestprof.cli.main import main

main()
