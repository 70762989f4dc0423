from vote2cap.cli.main import main

main()
