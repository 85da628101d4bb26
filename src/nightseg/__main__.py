from nightseg.cli import main

main()
