# The DMLab half of Table 1 in "Toward Stable World Models".
note: >-
  As published for DMLab, with no error bars. The paper does not state its variant, starts, sampler or metric
  settings, so compare the order of the rows with yours, not the values.
protocol: {resolution: [[64, 64]]}
columns: [WS-LPIPS, WS-MEt3R, WS-DINO, FVD, MSE, PSNR, SSIM]
rows:
  Base: ["0.9846", "1.1798", "1.0803", "453.5", "0.0656", "17.8548", "0.6378"]
  DA: ["0.9253", "1.1688", "0.9818", "433.5", "0.0665", "17.7900", "0.6408"]
  IRP: ["0.9590", "1.0979", "1.0233", "434.5", "0.0642", "17.9437", "0.6408"]
  Base with refinement: ["0.9946", "1.1117", "1.0566", "436.4", "0.0653", "17.8737", "0.6342"]
  DA with refinement: ["0.9226", "1.1229", "0.9594", "441.2", "0.0668", "17.7730", "0.6366"]
  IRP with refinement: ["0.9450", "1.0813", "1.0045", "422.7", "0.0631", "18.0227", "0.6479"]
