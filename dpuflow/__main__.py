from dpuflow.cli import main

main()
