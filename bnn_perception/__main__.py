from bnn_perception.cli.main import main

main()
