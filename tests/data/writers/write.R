# Rscript write.R writes the files named r-*.
pipes <- data.frame(item = c('pipe 2", steel', "hose", 'the "best" clamp', "hose", "tap"),
                    stock = c(5, NA, 7, 9, 2), price = c(1.5, 2.25, 3, 4.5, 8))
write.table(pipes[-5, ], "r-default.txt")
write.table(`row.names<-`(pipes[-5, ], c(3, 8, 20, 21)), "r-commas.csv", sep = ",")
row.names(pipes) <- c("a 1", "b", "c", "d", "e")
write.table(pipes[-5, ], "r-tabs.txt", sep = "\t", dec = ",")
