from s3mountfs.cli import main

main()
